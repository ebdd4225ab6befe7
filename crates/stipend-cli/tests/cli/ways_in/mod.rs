//! Forward auth, the decision API and Envoy's service, with the real programs on the other side.

mod api;
mod envoy;
mod forward_auth;
mod frameworks;
mod peers;
mod receipts;
mod scenarios;
mod yii2;
