//! Chooses the front end for each request on the main listener.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use stipend::policy::Request;

use crate::engine::Engine;
use crate::frontends::proxy::{Proxy, Upload};
use crate::frontends::{forward_auth, usage};
use crate::net::listener::Listener;
use crate::net::manager::ConnectionManager;

pub(super) fn serve(listener: Listener, engine: Arc<Engine>, manager: &Arc<ConnectionManager>) {
    let proxy = Arc::new(Proxy::new(manager.clone(), engine.metrics.clone()));
    listener.serve(manager, move |request: http::Request<Incoming>, peer: IpAddr| {
        let (gate, proxy, mut request) = (engine.gate(), proxy.clone(), request.map(Upload::new));
        // hyper moves this future several times, and it has several kilobytes.
        Box::pin(async move {
            if gate.config.usage_path.as_ref().is_some_and(|path| path.0 == request.uri().path()) {
                let details = Request::from_http(&request).with_peer(peer);
                Box::pin(usage::answer(&gate, details)).await.map(Into::into)
            } else if let Some(kind) = gate.config.forward_auth {
                forward_auth::answer(&gate, kind, request.headers(), peer).await.map(Into::into)
            } else {
                proxy.answer(&gate, &mut request, peer).await
            }
        })
    });
}
