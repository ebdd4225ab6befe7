//! The `stipend` binary.

fn main() {}
