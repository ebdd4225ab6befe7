//! An empty SQLite, PostgreSQL, MariaDB or MySQL database.

mod connection;
mod pooler;

use std::fs::{self, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

pub use connection::Connection;
pub use pooler::Pooler;

use crate::{Certificates, Process, free_port};

/// PostgreSQL and PgBouncer refuse to run as root, so root's servers run as `nobody`.
const NOBODY: u32 = 65_534;

/// Which database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// A file, with no server.
    Sqlite,
    /// Debian's `postgresql`.
    Postgres,
    /// Debian's `mariadb-server`.
    MariaDb,
    /// conda-forge's `mysql-server`.
    MySql,
}

#[derive(Clone, Copy, PartialEq)]
enum Disk {
    Ignored,
    Awaited,
}

/// A database of a test's own, which ends when this is dropped.
#[derive(Debug)]
pub struct Database {
    /// Which database this is.
    pub engine: Engine,
    /// The server's port on loopback.
    pub port: u16,
    server: Option<Process>,
    home: TempDir,
}

impl Database {
    /// The password of the account `app`, which may do anything.
    pub const PASSWORD: &str = "hunter2-secret";

    /// Starts a server that does not wait for the disk.
    pub fn start(engine: Engine) -> Self {
        Self::start_with(engine, Disk::Ignored, None)
    }

    /// The same, with a certificate for clients that ask for TLS.
    pub fn start_with_tls(engine: Engine, files: &Certificates) -> Self {
        Self::start_with(engine, Disk::Ignored, Some(files))
    }

    /// Starts a server whose commits wait for the disk, as they do by default.
    pub fn durable(engine: Engine) -> Self {
        Self::start_with(engine, Disk::Awaited, None)
    }

    fn start_with(engine: Engine, disk: Disk, tls: Option<&Certificates>) -> Self {
        let home = tempfile::tempdir().expect("a folder for the database");
        let mut database = Self { engine, port: free_port(), server: None, home };
        let mut command = match engine {
            Engine::Sqlite => return database,
            Engine::Postgres => database.set_up_postgres(disk),
            Engine::MariaDb | Engine::MySql => database.set_up_mysql(disk),
        };
        command.args(tls.map(|files| database.tls_flags(files)).unwrap_or_default());
        database.server = Some(Process::start(command));
        database.wait_until_ready(0);
        database
    }

    /// A URL with the password in it.
    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// The URL, with a relay's port in place of the server's.
    pub fn url_through(&self, port: u16) -> String {
        let server = format!("app:{}@127.0.0.1:{port}", Self::PASSWORD);
        match self.engine {
            Engine::Sqlite => format!("sqlite://{}", self.path("app.db").display()),
            Engine::Postgres => format!("postgres://{server}/postgres"),
            Engine::MariaDb | Engine::MySql => format!("mysql://{server}/app"),
        }
    }

    /// Shuts the server down, which cuts its connections.
    pub fn stop(&mut self) {
        let signal = if self.engine == Engine::Postgres { "INT" } else { "TERM" };
        self.server().stop(signal);
    }

    /// Starts the server again after [`stop`](Self::stop), with its data and its port.
    pub fn resume(&mut self) {
        let seen = self.server().log().len();
        self.server().restart();
        self.wait_until_ready(seen);
    }

    /// Restarts PostgreSQL as a hot standby, which only reads.
    pub fn restart_as_replica(&mut self) {
        self.stop();
        fs::write(self.path("data/standby.signal"), "").expect("the signal file");
        chown(self.path("data/standby.signal"), Some(self.owner()), None).expect("a new owner");
        let seen = self.server().log().len();
        self.server().restart();
        self.server().wait_for_log(seen, "ready to accept read-only connections");
    }

    /// The server's Unix socket. For PostgreSQL, the folder that has it.
    pub fn socket(&self) -> String {
        self.path(if self.engine == Engine::Postgres { "" } else { "socket" }).display().to_string()
    }

    /// A connection of the application's own.
    pub async fn connect(&self) -> Connection {
        Connection::open(self.engine, self.url()).await
    }

    /// Runs statements on a new connection; see [`Connection::run`].
    pub async fn run(&self, sql: &str) -> Vec<String> {
        self.connect().await.run(sql).await
    }

    fn server(&mut self) -> &mut Process {
        self.server.as_mut().expect("SQLite has no server")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The port opens before the server takes queries, so this reads the log from byte `seen` on.
    fn wait_until_ready(&mut self, seen: usize) {
        let sign = match self.engine {
            Engine::Postgres => "ready to accept connections",
            _ => ": ready for connections",
        };
        self.server().wait_for_log(seen, sign);
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.home.path()).env("LC_ALL", "C");
        command
    }

    /// A command that runs as the folder's owner.
    fn command_as_owner(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.command(program);
        if self.owner() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn owner(&self) -> u32 {
        fs::metadata(self.home.path()).expect("the folder").uid()
    }

    /// The files are copied, since PostgreSQL requires a key that only its own user can read.
    fn tls_flags(&self, files: &Certificates) -> Vec<String> {
        let [certificate, key] =
            [("cert", &files.certificate), ("key", &files.key)].map(|(name, file)| {
                let copy = self.path(name);
                fs::copy(file, &copy).expect("a PEM file");
                fs::set_permissions(&copy, Permissions::from_mode(0o600)).expect("a private file");
                chown(&copy, Some(self.owner()), None).expect("a new owner");
                copy.display().to_string()
            });
        match self.engine {
            Engine::Postgres => vec![
                "--ssl=on".into(),
                format!("--ssl-cert-file={certificate}"),
                format!("--ssl-key-file={key}"),
            ],
            _ => vec![format!("--ssl-cert={certificate}"), format!("--ssl-key={key}")],
        }
    }

    fn set_up_postgres(&self, disk: Disk) -> Command {
        if self.owner() == 0 {
            chown(self.home.path(), Some(NOBODY), Some(NOBODY)).expect("a new owner");
        }
        let program = |name| {
            let mut command = self.command_as_owner(postgres_programs().join(name));
            command.args(["-D", "data"]);
            command
        };
        fs::write(self.path("password"), Self::PASSWORD).expect("a file for the password");
        let account = ["--username=app", "--pwfile=password", "--auth=password"];
        finish(program("initdb").args(["--no-sync", "--encoding=UTF8"]).args(account));
        let mut server = program("postgres");
        server.args(["-h", "127.0.0.1", "-k", &self.socket(), "-p", &self.port.to_string()]);
        server.args((disk == Disk::Ignored).then_some("--fsync=off"));
        server
    }

    fn set_up_mysql(&self, disk: Disk) -> Command {
        let account = format!(
            "CREATE DATABASE IF NOT EXISTS app CHARACTER SET utf8mb4;\n\
             CREATE USER IF NOT EXISTS app@'127.0.0.1' IDENTIFIED BY '{}';\n\
             GRANT ALL ON *.* TO app@'127.0.0.1' WITH GRANT OPTION;\n",
            Self::PASSWORD
        );
        fs::write(self.path("account.sql"), account).expect("a file for the account");
        let flag = |name: &str, file| format!("--{name}={}", self.path(file).display());
        let program = |name| {
            let mut command = self.command(name);
            command.args(["--no-defaults", &flag("datadir", "data"), &flag("tmpdir", "")]);
            command.args(["--skip-name-resolve", "--innodb-flush-log-at-trx-commit=2"]);
            command.args((self.owner() == 0).then_some("--user=root"));
            match self.engine {
                Engine::MariaDb => command.args(["--innodb-log-file-size=8M", "--debug-no-sync"]),
                _ => command.args([
                    "--mysqlx=off",
                    "--skip-log-bin",
                    "--innodb-redo-log-capacity=8M",
                    "--performance-schema=off",
                ]),
            };
            command
        };
        let (server, installer, option) = match self.engine {
            Engine::MariaDb => ("mariadbd", "mariadb-install-db", "--skip-test-db"),
            _ => ("mysqld", "mysqld", "--initialize-insecure"),
        };
        self.copy_or_install(server, program(installer).arg(option));
        let mut server = program(server);
        server.args([flag("init-file", "account.sql"), flag("socket", "socket")]);
        if disk == Disk::Awaited {
            server.args(["--innodb-flush-log-at-trx-commit=1", "--loose-skip-debug-no-sync"]);
        }
        server.args(["--bind-address=127.0.0.1", &format!("--port={}", self.port)]);
        server
    }

    /// Installing takes many seconds, so each version's empty data is kept beside the test program.
    fn copy_or_install(&self, server: &str, installer: &mut Command) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let version = finish(self.command(server).arg("--version"));
        let name =
            format!("{server}-{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(version));
        let kept = std::env::current_exe().expect("the test program").with_file_name(name);
        if kept.exists() {
            finish(self.command("cp").arg("-R").arg(&kept).arg("data"));
        } else {
            finish(installer);
            let partial = kept.with_extension(std::process::id().to_string());
            finish(self.command("cp").arg("-R").arg("data").arg(&partial));
            // It fails only if another program got there first.
            let _ = fs::rename(&partial, &kept).or_else(|_| fs::remove_dir_all(&partial));
        }
    }
}

/// After SIGKILL, PostgreSQL would leave its shared memory behind.
impl Drop for Database {
    fn drop(&mut self) {
        if let (Engine::Postgres, Some(server)) = (self.engine, &mut self.server) {
            server.stop("QUIT");
        }
    }
}

/// Debian keeps them off the PATH, in a folder for each version.
fn postgres_programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    folders.filter(|folder| folder.join("initdb").exists()).max().unwrap_or_default()
}

/// Runs a command to its end, and returns what it printed.
fn finish(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot start {command:?}: {error}; scripts/test-servers installs it")
    });
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
