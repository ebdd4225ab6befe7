//! The policy, the wording of responses, and the tower layer.

mod layer;
mod policy;
mod responses;
mod support;
