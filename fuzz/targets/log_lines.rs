//! Fuzzes `stipend_fuzz::log_lines`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(log_lines);
