//! What the benchmarks share: alternating rounds, and their report.

pub mod access_log;
pub mod callers;
pub mod in_process;
pub mod load;
pub mod server;
pub mod usage;

use std::fmt;

/// Ours against a peer, over several rounds of one run.
#[derive(Clone, Debug)]
pub struct Comparison {
    ours: Vec<f64>,
    peer: Vec<f64>,
}

impl Comparison {
    /// Measures each side once to warm it, then `rounds` times. The side that goes first
    /// alternates, so that neither always inherits the other's caches.
    pub fn run(
        rounds: usize,
        mut ours: impl FnMut() -> f64,
        mut peer: impl FnMut() -> f64,
    ) -> Self {
        let _warm_up = (ours(), peer());
        let mut all = Self { ours: Vec::new(), peer: Vec::new() };
        for round in 0..rounds {
            if round % 2 == 0 {
                all.ours.push(ours());
                all.peer.push(peer());
            } else {
                all.peer.push(peer());
                all.ours.push(ours());
            }
        }
        all
    }

    /// Our median figure.
    pub fn ours(&self) -> f64 {
        median(&sorted(self.ours.clone()))
    }

    /// The peer's median figure.
    pub fn peer(&self) -> f64 {
        median(&sorted(self.peer.clone()))
    }

    /// The median of each round's figure of ours over the peer's.
    pub fn ratio(&self) -> f64 {
        median(&self.ratios())
    }

    fn ratios(&self) -> Vec<f64> {
        sorted(self.ours.iter().zip(&self.peer).map(|(ours, peer)| ours / peer).collect())
    }
}

/// From each round's figures, ours and then the peer's.
impl FromIterator<(f64, f64)> for Comparison {
    fn from_iter<I: IntoIterator<Item = (f64, f64)>>(rounds: I) -> Self {
        let (ours, peer) = rounds.into_iter().unzip();
        Self { ours, peer }
    }
}

/// The median ratio and the range of the middle half of the rounds, as in `1.52× (1.47 to 1.60)`.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratios = self.ratios();
        let quarter = ratios.len() / 4;
        let (least, most) = (ratios[quarter], ratios[ratios.len() - 1 - quarter]);
        write!(f, "{:.2}× ({least:.2} to {most:.2})", self.ratio())
    }
}

fn sorted(mut figures: Vec<f64>) -> Vec<f64> {
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
