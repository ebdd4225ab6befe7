//! The limiter in memory, on a clock that the tests move.

mod application;
mod bucket;
mod calendar;
mod changes;
mod credit;
mod kinds;
mod memory;
mod models;
mod support;
mod syntax;
mod waiting;
