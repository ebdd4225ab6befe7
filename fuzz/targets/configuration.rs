//! Fuzzes `stipend_fuzz::configuration`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(configuration);
