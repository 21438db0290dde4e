//! A health check under tower: the application's own route answers, if it has one.

use axum::body::Body;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};

use crate::http::request::admission::health_answer;
use crate::http::tower::gateway::{Application, Gateway, convert};
use crate::http::tower::routes::Presence;
use crate::{Listener, Result};

/// No application has a route for this.
const UNROUTED: &str = "/tine-asks-whether-any-path-is-answered";

impl<A: Application> Gateway<A> {
    pub async fn check_health(
        &self,
        mut head: Parts,
        listener: Option<Listener>,
    ) -> Result<Response<Body>> {
        let uri = head.uri.clone();
        let listener = listener.filter(|&own| self.has_health_route(own, uri.path()));
        let presence =
            if listener.is_some() { Presence::Present } else { self.presence(uri.path()) };
        // Or a layer for CORS would answer HAProxy.
        if head.method == Method::OPTIONS {
            head.method = Method::GET;
        }
        let is_for_health = self.worker.settings().health_path.as_deref() == Some(uri.path());
        let answer = match presence {
            Presence::Present => Some(self.ask(head, listener).await?),
            Presence::Unknown if is_for_health => self.ask_hidden_route(head).await,
            Presence::Unknown | Presence::Absent => None,
        };
        let answer = answer.filter(|answer| answer.status() != StatusCode::METHOD_NOT_ALLOWED);
        Ok(answer.unwrap_or_else(|| convert(health_answer(*self.worker, uri.path(), 1))))
    }

    /// Where routes cannot be seen, one shows by answering otherwise than a path that has none.
    async fn ask_hidden_route(&self, head: Parts) -> Option<Response<Body>> {
        let mut unrouted = head.clone();
        unrouted.uri = Uri::from_static(UNROUTED);
        let answer = self.ask(head, None).await.ok()?;
        let is_routed = answer.status() != StatusCode::NOT_FOUND
            && self.ask(unrouted, None).await.ok()?.status() != answer.status();
        is_routed.then_some(answer)
    }

    async fn ask(&self, head: Parts, listener: Option<Listener>) -> Result<Response<Body>> {
        self.route(Request::from_parts(head, Body::empty()), listener, &mut None).await
    }
}
