//! Fuzzes `stipend_fuzz::receipts`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(receipts);
