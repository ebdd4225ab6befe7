//! The policy, the wording of responses, and the tower layer.

mod events;
mod layer;
mod policy;
mod responses;
mod support;
