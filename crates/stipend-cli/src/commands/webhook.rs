//! `stipend webhook`

use std::path::PathBuf;

use crate::config::{ConfigSource, Flags};
use crate::engine::connect::block_on;
use crate::engine::load::LoadedConfig;
use crate::engine::webhook::Event;
use crate::failure::{Failure, print};

#[derive(clap::Subcommand)]
pub enum Webhook {
    /// Send one signed `webhook.test` event from this machine, and print the receiver's status
    Test {
        /// The configuration file [default: $STIPEND_CONFIG, or stipend.toml]
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

impl Webhook {
    pub fn run(self) -> Result<(), Failure> {
        let Self::Test { config } = self;
        let source = ConfigSource::new(config, Flags::default())?;
        let config = LoadedConfig::parse(&source, &source.read()?)?;
        let Some(sender) = &config.webhook_sender else {
            let name = source.name();
            return Err(Failure::Usage(format!("{name}: add [webhook] with `url` and `secret`")));
        };
        let now = stipend::Clock::default().now().try_into().unwrap_or_default();
        let event = Event::test(now);
        let sending = async {
            let sent = sender.send(&event, now).await;
            sent.map_err(|error| Failure::Running(format!("webhook: {}", error.message)))
        };
        print(&format!("The receiver answered {} to the event {}.\n", block_on(sending)?, event.id))
    }
}
