//! The stores that need no server, and the layer around every shared store.

mod conformance;
mod map;
