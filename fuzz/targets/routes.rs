//! Fuzzes `stipend_fuzz::routes`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(routes);
