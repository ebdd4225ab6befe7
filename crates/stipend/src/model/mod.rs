//! The values that every other layer uses: limits, keys, charges, errors and time. Nothing here
//! reads a clock or does I/O.

mod charge;
mod error;
mod key;
mod limit;
mod on_error;
pub(crate) mod time;

pub use charge::Charge;
pub(crate) use charge::OwnedCharge;
pub(crate) use charge::Terms;
pub(crate) use error::invalid;
pub use error::{BoxError, Error, ErrorKind, InvalidValue};
pub(crate) use key::DEFAULT_RULE;
#[cfg(feature = "http")]
pub(crate) use key::digest;
pub use key::{Key, KeyKind};
pub use limit::{Calendar, Limit, LimitKind, Limits, parse_duration};
pub(crate) use limit::{MAX_COUNT, Period};
pub use on_error::OnError;
