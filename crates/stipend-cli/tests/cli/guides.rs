//! Follows each page of `docs/guides` in a real shell, and compares the output with the page.
//!
//! A new guide needs no code here. It only has to keep to these conventions:
//!
//! - A code block whose first line is `# NAME.EXTENSION` is saved as that file.
//! - In a `console` block, a line that starts with `$ ` is a command, and the lines after it are
//!   all that it prints. It must exit with 0. One Bash process runs all the commands of a page.
//! - A command that ends with `&` is a server. The page shows only the line that says it is ready.
//! - The commands of a `console retry` block are repeated until they print what is shown.
//! - `…` in the output matches any text within its line. Use it only for what varies, such as times.
//! - Each port that appears as `127.0.0.1:PORT` is replaced by a free one, wherever that number
//!   appears on the page. So the page must name every port that it uses, including default ones.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use regex_lite::{Captures, Regex};
use stipend_testkit::{PATIENCE, free_port, wait_until};

use crate::manual::{code_blocks, markdown_files, page, root};
use crate::support::{Folder, binary};

/// A Bash process in a temporary folder, with the binary under test on its `PATH`.
struct Shell {
    bash: Child,
    folder: Folder,
    commands_run: usize,
}

impl Shell {
    fn start() -> Self {
        let (folder, binary) = (Folder::empty(), binary());
        symlink(root().join("examples"), folder.path().join("examples")).unwrap();
        let programs = Path::new(binary.get_program()).parent().unwrap();
        let mut bash = Command::new("bash")
            .current_dir(folder.path())
            .env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()))
            .env("no_proxy", "127.0.0.1")
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        // If the test process is killed, Bash reaches the end of its input and stops the servers.
        writeln!(bash.stdin.as_mut().unwrap(), "trap 'kill $(jobs -p)' EXIT").unwrap();
        Self { bash, folder, commands_run: 0 }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// Returns the command's exit status, and the name of the file that receives its output.
    fn run(&mut self, command: &str) -> (String, String) {
        self.commands_run += 1;
        let [output, status] = ["output", "status"].map(|f| format!(".{f}-{}", self.commands_run));
        let script = format!("{{ {command}\n}} </dev/null >{output} 2>&1; echo $? >{status}");
        writeln!(self.bash.stdin.as_mut().unwrap(), "{script}").unwrap();
        wait_until(&format!("`{command}` ends"), || self.read(&status).ends_with('\n'));
        (self.read(&status).trim().to_owned(), output)
    }

    /// Runs one command of a guide. The error describes how its result differs from `shown`.
    fn check(&mut self, command: &str, shown: &str, retry: bool) -> Result<(), String> {
        let is_server = command.ends_with('&');
        let lines = regex_lite::escape(shown.trim_end()).replace('…', ".*");
        let pattern = if is_server { format!("(?m)^{lines}$") } else { format!("^{lines}$") };
        let (pattern, start) = (Regex::new(&pattern).unwrap(), Instant::now());
        let (mut status, mut output) = self.run(command);
        loop {
            let printed = self.read(&output).replace("\r\n", "\n");
            if status == "0" && pattern.is_match(printed.trim_end()) {
                return Ok(());
            }
            if !(is_server || retry) || start.elapsed() > PATIENCE {
                return Err(format!(
                    "$ {command}\nThe page shows:\n{shown}\nIt exited with {status}, and printed:\n{printed}"
                ));
            }
            thread::sleep(Duration::from_millis(100));
            if !is_server {
                (status, output) = self.run(command);
            }
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // Bash leads its own process group, which holds only what the guide started.
        let kill = format!("kill -s KILL -- -{}", self.bash.id());
        let _ = Command::new("bash").args(["-c", &kill]).status();
        let _ = self.bash.wait();
    }
}

fn with_free_ports(text: &str) -> String {
    let address = Regex::new(r"127\.0\.0\.1:(\d+)").unwrap();
    let mut ports = BTreeMap::new();
    for found in address.captures_iter(text) {
        ports.entry(found[1].to_owned()).or_insert_with(free_port);
    }
    let replace = |n: &Captures| ports.get(&n[0]).map_or(n[0].to_owned(), u16::to_string);
    Regex::new(r"\b\d+\b").unwrap().replace_all(text, replace).into_owned()
}

/// Saves a page's files and runs its commands, in order. Returns the number of commands.
fn follow(text: &str) -> Result<usize, String> {
    let (text, mut shell, mut commands) = (with_free_ports(text), Shell::start(), 0);
    let file_name = Regex::new(r"^# ([\w.-]+\.\w+)\n").unwrap();
    for (language, block) in code_blocks(&text) {
        if let Some(name) = file_name.captures(block) {
            fs::write(shell.folder.path().join(&name[1]), block).unwrap();
        } else if language.starts_with("console") {
            assert!(block.starts_with("$ "), "a console block must start with a command:\n{block}");
            for step in block[2..].split("\n$ ") {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                shell.check(command, shown, language == "console retry")?;
                commands += 1;
            }
        }
    }
    Ok(commands)
}

#[test]
#[ignore = "needs curl, OpenSSL, otel-tui, Python, redis-server and tmux"]
fn every_guide_prints_what_it_shows() {
    let mut followed = 0;
    for path in markdown_files(&root().join("docs/guides")) {
        match follow(&fs::read_to_string(&path).unwrap()) {
            Ok(commands) => followed += usize::from(commands > 0),
            Err(difference) => panic!("{}\n{difference}", path.display()),
        }
    }
    assert!(followed >= 5, "only {followed} guides have commands");
}

#[test]
#[ignore = "needs curl, OpenSSL, otel-tui and tmux"]
fn a_tickets_request_id_leads_to_its_line_its_trace_and_the_console() {
    let followed = follow(&page("docs/guides/why-was-i-blocked.md"));
    assert!(followed.unwrap_or_else(|difference| panic!("{difference}")) > 10);
}

#[test]
fn the_replay_guide_prints_what_it_shows() {
    assert!(follow(&page("docs/guides/replay.md")).unwrap() >= 3);
}

#[test]
fn the_model_api_guide_prints_what_it_shows() {
    assert!(follow(&page("docs/guides/model-api.md")).unwrap() >= 2);
}

#[test]
#[ignore = "needs awk, curl and OpenSSL"]
fn the_billing_guide_prints_what_it_shows() {
    assert!(follow(&page("docs/guides/billing.md")).unwrap_or_else(|it| panic!("{it}")) >= 10);
}

#[test]
fn the_testing_guide_prints_what_it_shows() {
    assert!(follow(&page("docs/guides/testing.md")).unwrap() >= 8);
}

#[test]
#[ignore = "needs curl"]
fn a_guide_fails_if_its_file_or_its_output_is_wrong() {
    let guide = page("docs/guides/keys-and-plans.md");
    for (right, wrong) in [("  20 200\n", "  21 200\n"), ("\"20/h\"", "\"21/h\"")] {
        let difference = follow(&guide.replace(right, wrong)).unwrap_err();
        assert!(difference.contains("20 200") && difference.contains("21 200"), "{difference}");
    }
}

#[test]
fn output_must_match_in_full_except_for_wildcards() {
    for (session, passes) in [
        ("$ A=1\n$ echo at $A:30 UTC\nat … UTC", true),
        ("$ echo at 1:30 CET\nat … UTC", false),
        ("$ seq 2\n1", false),
        ("$ seq 2\n…", false),
        ("$ seq 1\n1\n2", false),
        ("$ false", false),
    ] {
        assert_eq!(follow(&format!("```console\n{session}\n```\n")).is_ok(), passes, "{session}");
    }
}
