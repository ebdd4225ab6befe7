//! `RateLimit` in frameworks other than axum.

mod actix;
mod tonic;
