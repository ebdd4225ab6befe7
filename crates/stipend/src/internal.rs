//! What the `stipend` binary needs and the library does not promise. Any version may change it.

#[cfg(feature = "http")]
pub use crate::http::headers::whole_seconds;
pub use crate::limit::parse_duration;
pub use crate::limiter::{MAX_WAITING, MAX_WAITING_PER_KEY};
#[cfg(feature = "http")]
pub use crate::policy::{
    fact::Fact, overrides::Overrides, portable::PortableReceipt, subject::Subject,
};
pub use crate::store::records::{Record, Records};
