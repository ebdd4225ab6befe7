//! Checks total limits and grants.

use futures_util::future::join_all;

use super::{Suite, left, limit, remaining, take};
use crate::limiter::Limiter;
use crate::model::{Charge, KeyKind};

async fn grant(limiter: &Limiter, charge: Charge<'_>, amount: i64, once: Option<&str>) -> bool {
    limiter.grant(charge, amount, once).await.unwrap_or_else(|error| panic!("grant: {error:#}"))
}

impl Suite {
    pub(super) async fn a_total_admits_its_count_and_its_grants(&self) {
        let id = self.id("total");
        let credit = Charge::new(&id, limit("7 total"));
        assert_eq!(self.race(20, |_| credit).await.len(), 7);
        assert!(take(&self.first, credit).await.can_never_fit());

        assert!(grant(&self.first, credit, 30, None).await);
        let estimate = take(&self.first, credit.estimate(25)).await;
        assert_eq!((estimate.is_allowed(), left(&estimate)), (true, 5));
        assert!(grant(&self.second, credit, 1, None).await);
        estimate.receipt().expect("an estimate").settle(5).await.expect("settle");
        assert_eq!(remaining(&self.second, credit).await, 26, "a refund after a grant");

        assert!(grant(&self.second, credit, -30, None).await);
        assert!(grant(&self.first, credit, 10, None).await);
        assert_eq!(remaining(&self.second, credit).await, 6, "a grant pays a debt first");
    }

    pub(super) async fn a_repeated_grant_applies_once(&self) {
        let id = self.id("granted");
        for (text, own) in [("0 total", 0), ("4/300d fixed", 4)] {
            let charge = Charge::new(&id, limit(text)).key_kind(KeyKind::Group);
            let grants = (0..8).map(|turn| grant(self.limiter(turn), charge, 5, Some(text)));
            assert_eq!(join_all(grants).await.into_iter().filter(|&is_new| is_new).count(), 1);
            assert_eq!(self.race(20, |_| charge).await.len(), own + 5, "{text}");
            self.first.reset(charge).await.expect("reset");
            assert_eq!(remaining(&self.second, charge).await, own as u64 + 5, "{text}");
        }
    }
}
