//! Lists a library's public items from rustdoc's JSON, in a form that is short enough to review.
//!
//! `scripts/public-api` runs it.

use std::collections::HashSet;
use std::error::Error;
use std::fs;
use std::process::ExitCode;

use public_api::Builder;
use serde_json::Value;

/// Auto traits that are unstable, or that depend on the insides of other crates.
const UNPROMISED: [&str; 5] =
    ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe"];

fn main() -> ExitCode {
    let path = std::env::args().nth(1).unwrap_or_default();
    match list(&path) {
        Ok(lines) => {
            lines.iter().for_each(|line| println!("{line}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!(
                "cannot read {path}: {error}\n\
                 After a change of toolchain, update `public-api` in api/lister/Cargo.toml."
            );
            ExitCode::FAILURE
        }
    }
}

fn list(path: &str) -> Result<Vec<String>, Box<dyn Error>> {
    let api = Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let json: Value = serde_json::from_str(&fs::read_to_string(path)?)?;
    let (mut lines, mut trait_impls) = (Vec::<String>::new(), HashSet::new());
    for item in api.items() {
        // `public-api` drops the colon of a bound on an associated type.
        let text = item.to_string().replace("Errorcore::", "Error: core::");
        let mut line = without_std_paths(&text).replace("stipend::", "").replace("pub ", "");
        // Taking a default away from a trait's method breaks its implementors.
        if json["index"][item.id().0.to_string()]["inner"]["function"]["has_body"] == false {
            line.push_str(" (required)");
        }
        let Some(implemented) = TraitImpl::read(&line) else {
            // A trait says what its methods are, and each method names its type.
            let follows_from_trait = line.contains("fn ")
                && item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
            if !follows_from_trait && !line.starts_with("impl") {
                lines.push(line);
            }
            continue;
        };
        trait_impls.insert(item.id());
        if UNPROMISED.contains(&implemented.traits) || implemented.traits.starts_with('!') {
            continue;
        }
        match lines.last().and_then(|last| TraitImpl::read(last)?.joined(&implemented)) {
            Some(joined) => *lines.last_mut().expect("it was just read") = joined,
            None => lines.push(line),
        }
    }
    Ok(lines)
}

/// `impl<T> Clone + Send for Type<T> where …`
struct TraitImpl<'a> {
    opening: &'a str,
    traits: &'a str,
    target: &'a str,
}

impl<'a> TraitImpl<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let (head, target) = line.split_once(" for ").filter(|_| line.starts_with("impl"))?;
        let mut depth = 0;
        let (opening, traits) = head.split_once(|character| {
            depth += i32::from(character == '<') - i32::from(character == '>');
            character == ' ' && depth == 0
        })?;
        Some(Self { opening, traits, target })
    }

    /// One line for both, where they differ only in traits that have no parameters.
    fn joined(&self, next: &Self) -> Option<String> {
        let Self { opening, traits, target } = self;
        let are_plain = [traits, next.traits].iter().all(|name| !name.contains(['<', ':']));
        (are_plain && (next.opening, next.target) == (*opening, *target))
            .then(|| format!("{opening} {traits} + {} for {target}", next.traits))
    }
}

/// The standard library's private modules move between toolchains.
fn without_std_paths(line: &str) -> String {
    let is_in_path = |character: char| character.is_alphanumeric() || "_:".contains(character);
    let shorten = |word| {
        let is_std = matches!(str::split_once(word, "::"), Some(("alloc" | "core" | "std", _)));
        match word.rsplit_once("::") {
            // Kept apart from the library's own `Error`.
            Some((_, name)) if is_std && name.starts_with("Error") => format!("std::{name}"),
            Some((_, name)) if is_std => name.to_owned(),
            _ => word.to_owned(),
        }
    };
    line.split_inclusive(|character| !is_in_path(character)).map(shorten).collect()
}
