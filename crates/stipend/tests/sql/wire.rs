//! A relay in front of a database, which counts batches' round trips and can lose one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use stipend::store::SqlStore;
use stipend_testkit::{Database, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Default)]
pub struct Wire {
    /// What was sent by connections that have decided a batch.
    pub round_trips: AtomicUsize,
    /// The next commit is lost, and its connection stays open to the server, as if the network
    /// had gone.
    pub loses_commit: AtomicBool,
    /// The next commit arrives, and its reply is lost.
    pub loses_reply: AtomicBool,
}

impl Wire {
    pub async fn store(database: &Database) -> (Arc<Self>, SqlStore) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = database.url_through(listener.local_addr().unwrap().port());
        if database.engine == Engine::MySql {
            // Without TLS, MySQL takes only a password that it has lately seen over TLS.
            database.connect().await;
        }
        let no_tls = if database.engine == Engine::Postgres { "disable" } else { "disabled" };
        let (wire, port) = (Arc::<Self>::default(), database.port);
        let relays = wire.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relays.clone().relay(client, port));
            }
        });
        (wire, SqlStore::new(&format!("{url}?sslmode={no_tls}")).unwrap())
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, port: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.set_nodelay(true)?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let mut sends_batches = false;
        loop {
            let request = tokio::select! {
                read = client.read(&mut request) => &request[..read?],
                read = server.read(&mut reply) => match read? {
                    0 => return Ok(()),
                    length => {
                        client.write_all(&reply[..length]).await?;
                        continue;
                    }
                },
            };
            if request.is_empty() {
                return Ok(());
            }
            let text = String::from_utf8_lossy(request);
            sends_batches |= text.contains("'clock'") || text.contains("EXECUTE stipend_write");
            self.round_trips.fetch_add(sends_batches.into(), SeqCst);
            let commits = sends_batches && text.contains("COMMIT;") && !text.contains("PREPARE");
            if commits && self.loses_commit.swap(false, SeqCst) {
                return std::future::pending().await;
            }
            server.write_all(request).await?;
            if commits && self.loses_reply.swap(false, SeqCst) {
                return server.read(&mut reply).await.map(drop);
            }
        }
    }
}
