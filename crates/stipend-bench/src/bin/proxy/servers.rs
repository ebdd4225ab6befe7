//! The three proxies and their upstream, each with one thread and set up to do the same work.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use stipend_testkit::{Process, free_port};
use tempfile::TempDir;

const SERVER_CORE: &str = "0";
pub const LOAD_CORE: &str = "1";

#[derive(Clone, Copy)]
pub struct Work {
    pub upstream: u16,
    /// Otherwise each key's first request passes, and the rest are refused.
    pub admits: bool,
}

pub struct Server {
    pub port: u16,
    pub process: Process,
    _folder: TempDir,
}

/// `PORT` and `FOLDER` in the configuration are filled in, and its file is the last argument.
fn start(core: &str, program: impl AsRef<OsStr>, arguments: &[&str], config: &str) -> Server {
    let (port, folder) = (free_port(), TempDir::new().unwrap());
    let file = folder.path().join("config");
    fs::write(
        &file,
        config
            .replace("PORT", &port.to_string())
            .replace("FOLDER", folder.path().to_str().unwrap()),
    )
    .unwrap();
    let mut command = Command::new("taskset");
    command.args(["-c", core]).arg(program).args(arguments).arg(file);
    let mut process = Process::start(command);
    process.wait_for_port(port);
    Server { port, process, _folder: folder }
}

fn start_nginx(core: &str, http: &str) -> Server {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path FOLDER;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid FOLDER/pid; error_log stderr crit; events {{}}
        http {{ access_log off; keepalive_requests 1000000000; {folders} {http} }}"
    );
    start(core, "nginx", &["-e", "stderr", "-c"], &config)
}

pub fn upstream() -> Server {
    start_nginx(LOAD_CORE, "server { listen 127.0.0.1:PORT; return 200 'Hello'; }")
}

pub fn stipend(program: &Path, Work { upstream, admits }: Work) -> Server {
    let limit = if admits { "1/m burst 100000000" } else { "1/h" };
    let config = format!(
        "listen = '127.0.0.1:PORT'\nupstream = 'http://127.0.0.1:{upstream}'\n\
         rule = {{ by = 'header:X-Key', limit = '{limit}' }}"
    );
    start(SERVER_CORE, program, &["serve", "-c"], &config)
}

/// It cannot report what remains, so it sends constant headers of the same size.
pub fn nginx(Work { upstream, admits }: Work) -> Server {
    let burst = if admits { "burst=100000000 nodelay" } else { "" };
    let http = format!(
        "limit_req_zone $http_x_key zone=api:32m rate=1r/m; limit_req_status 429;
        upstream api {{ server 127.0.0.1:{upstream}; keepalive 128; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:PORT; location / {{
            limit_req zone=api {burst};
            proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            add_header X-Rate-Limit-Limit 100000000 always;
            add_header X-Rate-Limit-Remaining 99999999 always;
            add_header X-Rate-Limit-Reset 60 always;
        }} }}"
    );
    start_nginx(SERVER_CORE, &http)
}

pub fn haproxy(Work { upstream, admits }: Work) -> Server {
    let most = if admits { 100_000_000 } else { 1 };
    let config = format!(
        r#"global
            nbthread 1
            maxconn 400
        listen api
            mode http
            bind 127.0.0.1:PORT
            timeout client 5m
            timeout server 5m
            timeout connect 5s
            http-reuse always
            option forwardfor
            stick-table type string len 16 size 1m expire 1h store http_req_rate(1h)
            http-request track-sc0 req.hdr(x-key)
            http-request return status 429 content-type application/json string "{{}}" if {{ sc_http_req_rate(0) gt {most} }}
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Proto http
            http-after-response set-header X-Rate-Limit-Limit 100000000
            http-after-response set-header X-Rate-Limit-Remaining %[sc_http_req_rate(0),neg,add(100000000)]
            http-after-response set-header X-Rate-Limit-Reset 60
            server api 127.0.0.1:{upstream}
"#
    );
    start(SERVER_CORE, "haproxy", &["-db", "-f"], &config)
}
