//! Fuzzes `stipend_fuzz::forwarding`.

#![cfg_attr(fuzzing, no_main)]

stipend_fuzz::target!(forwarding);
