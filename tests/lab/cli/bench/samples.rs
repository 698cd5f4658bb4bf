//! The samples of one row, and their statistics.

use super::contender::Contender;
use std::f64::consts::FRAC_PI_2;

/// The two lists have a sample each from every round.
#[derive(Clone, Default)]
pub struct Samples {
    pub ours: Vec<f64>,
    pub peer: Vec<f64>,
}

impl Samples {
    pub fn add(&mut self, who: Contender, sample: f64) {
        if who == Contender::Edgepod {
            self.ours.push(sample);
        } else {
            self.peer.push(sample);
        }
    }

    pub fn ratio_of_medians(&self) -> f64 {
        median(&self.ours) / median(&self.peer)
    }

    /// Two standard errors of the ratio of the medians, as a share of that ratio.
    pub fn noise(&self) -> f64 {
        let rounds = self.ours.iter().zip(&self.peer);
        let logs: Vec<f64> = rounds.map(|(ours, peer)| (ours / peer).ln()).collect();
        let count = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let squares: f64 = logs.iter().map(|log| (log - mean).powi(2)).sum();
        let variance = squares / (count - 1.0);
        // A median varies π/2 times as much as a mean.
        2.0 * (FRAC_PI_2 * variance / count).sqrt()
    }
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// The quantile by nearest rank, which is always one of `values`.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted[rank.saturating_sub(1)]
}
