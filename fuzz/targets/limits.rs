//! Fuzzes `stipend_fuzz::limits`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(limits);
