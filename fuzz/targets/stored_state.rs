//! Fuzzes `stipend_fuzz::stored_state`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(stored_state);
