//! Writes the rate limit headers, in the styles that the rules choose.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue};

use super::policy_list::is_policy_list;
use crate::arithmetic::Allowance;
use crate::model::LimitKind;
use crate::policy::header_set::{GITHUB, Headers, IETF_10, YII};
use crate::policy::{Match, Outcome};

/// The IETF fields list every limit, and a header must stay short.
const MAX_LISTED: usize = 16;

/// Up to the seconds in an hour.
const SMALL_FIGURES: usize = 3601;

/// A wait as headers state it: rounded up, so that a client who waits this long is never early.
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

/// Most figures are small, and those need no allocation. That takes a ninth of the time.
pub(super) fn number(figure: u64) -> HeaderValue {
    static SMALL: LazyLock<Vec<HeaderValue>> = LazyLock::new(|| {
        (0..SMALL_FIGURES)
            .map(|figure| HeaderValue::from_static(figure.to_string().leak()))
            .collect()
    });
    let small = usize::try_from(figure).ok().and_then(|figure| SMALL.get(figure));
    small.cloned().unwrap_or_else(|| figure.into())
}

/// Describes the allowances in each style that their rule uses, and says which were written.
pub(super) fn write<'a>(
    outcomes: impl Iterator<Item = &'a Outcome> + Clone,
    default: Headers,
    map: &mut HeaderMap,
) -> Headers {
    let styles_of = move |found: &Match| found.rule().spec.headers.unwrap_or(default);
    let (mut wanted, mut yii, mut github) = (Headers::NONE, None, None);
    for outcome in outcomes.clone() {
        for (found, allowance) in outcome.allowances() {
            let styles = styles_of(found);
            wanted = wanted | styles;
            for (style, tightest) in [(Headers::YII, &mut yii), (Headers::GITHUB, &mut github)] {
                if styles.contains(style)
                    && tightest.as_ref().is_none_or(|(_, best)| allowance.is_tighter(best))
                {
                    *tightest = Some((found, allowance));
                }
            }
        }
    }
    if let Some((_, allowance)) = &yii {
        write_yii(allowance, map);
    }
    if wanted.contains(Headers::IETF_10) {
        let all = outcomes.flat_map(Outcome::allowances);
        write_ietf(all.filter(|(found, _)| styles_of(found).contains(Headers::IETF_10)), map);
    }
    if let Some((found, allowance)) = &github {
        write_github(found, allowance, map);
    }
    wanted
}

fn write_yii(allowance: &Allowance, map: &mut HeaderMap) {
    let [limit, remaining, reset] = YII;
    map.insert(limit, number(allowance.limit().capacity()));
    map.insert(remaining, number(allowance.remaining()));
    map.insert(reset, number(whole_seconds(allowance.reset_after())));
}

fn write_github(found: &Match, allowance: &Allowance, map: &mut HeaderMap) {
    let (capacity, remaining) = (allowance.limit().capacity(), allowance.remaining());
    let now = allowance.time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let figures =
        [capacity, remaining, capacity - remaining, whole_seconds(now + allowance.reset_after())];
    let values = figures.into_iter().map(number).chain(found.rule().name().parse().ok());
    for (name, value) in GITHUB.iter().zip(values) {
        map.insert(name, value);
    }
}

/// Appends, since an intermediary must not remove the upstream's policies. Those in another
/// draft's form are removed, since they would make ours unreadable.
fn write_ietf<'a>(
    shown: impl Iterator<Item = (&'a Match, Allowance)> + Clone,
    map: &mut HeaderMap,
) {
    // `Retry-After` should not fall before a listed `t` ends, so a refusal lists only its causes.
    let is_refusal = shown.clone().any(|(_, allowance)| allowance.is_refused());
    let (mut policies, mut quotas) = (Vec::new(), Vec::new());
    for (found, allowance) in shown {
        let (name, limit) = (policy_name(found, &allowance), allowance.limit());
        let count = if limit.is_budget() { limit.capacity() } else { limit.count() };
        let mut policy = format!("\"{name}\";q={count}");
        let mut quota = format!("\"{name}\";r={}", allowance.remaining());
        if limit.kind() == LimitKind::Concurrent {
            policy.push_str(";qu=\"concurrent-requests\"");
        } else if limit.kind() != LimitKind::Total {
            let _ = write!(quota, ";t={}", whole_seconds(allowance.next_refill()));
        }
        // `w` is whole seconds, which neither a month nor 500 ms is.
        if let Some(window) =
            limit.window().filter(|window| window.subsec_nanos() == 0 && limit.months().is_none())
        {
            let _ = write!(policy, ";w={}", window.as_secs());
        }
        if limit.capacity() != count {
            let _ = write!(policy, ";stipend-burst={}", limit.capacity());
        }
        policies.push(policy);
        if allowance.is_refused() || !is_refusal {
            quotas.push(quota);
        }
    }
    for (name, mut items) in IETF_10.iter().zip([policies, quotas]) {
        items.truncate(MAX_LISTED);
        let upstream = map.get_all(name).iter().filter_map(|value| value.to_str().ok());
        let upstream = upstream.filter(|line| is_policy_list(line));
        let list: Vec<&str> = items.iter().map(String::as_str).chain(upstream).collect();
        if let Ok(value) = list.join(", ").parse() {
            map.insert(name, value);
        }
    }
}

/// The rule's name, and the limit too where the rule has several.
pub(super) fn policy_name(found: &Match, allowance: &Allowance) -> String {
    match found.limits().len() {
        1 => found.rule().name().to_owned(),
        _ => format!("{}-{}", found.rule().name(), allowance.limit()).replace(' ', "-"),
    }
}
