//! Limits for HTTP services: the wording of responses, and the middleware.
//!
//! [`Responder`] writes every header and body. The adapters only translate a framework's request
//! into a [`policy::Request`](crate::policy::Request), and the answer back.

mod audience;
#[cfg(feature = "tower")]
mod builder;
mod headers;
#[cfg(feature = "tower")]
mod rate_limit;
mod responder;
#[cfg(feature = "tower")]
pub mod tower;

pub use audience::Audience;
#[cfg(feature = "tower")]
pub use builder::RateLimitBuilder;
pub use headers::{Headers, whole_seconds};
#[cfg(feature = "tower")]
pub use rate_limit::RateLimit;
pub use responder::{BodyFormat, Responder};
