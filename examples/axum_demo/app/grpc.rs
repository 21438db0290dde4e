//! The gRPC services: echo, health and reflection. They are plain tonic, and know nothing of tine.

use std::pin::Pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use proto::echo_server::{Echo, EchoServer};
use proto::{EchoReply, EchoRequest};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

mod proto {
    tonic::include_proto!("echo");
}

pub async fn routes() -> tine::Result<axum::Router> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<EchoServer<Echoer>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(tonic::include_file_descriptor_set!("echo"))
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes =
        Routes::from(axum::Router::new()).add_service(EchoServer::new(Echoer)).add_service(health);
    Ok(routes
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .into_axum_router())
}

struct Echoer;

#[tonic::async_trait]
impl Echo for Echoer {
    type RepeatStream = Pin<Box<dyn Stream<Item = Result<EchoReply, Status>> + Send>>;
    type ChatStream = Self::RepeatStream;

    async fn say(&self, request: Request<EchoRequest>) -> Result<Response<EchoReply>, Status> {
        Ok(Response::new(EchoReply {
            message: request.into_inner().message,
            pid: std::process::id(),
        }))
    }

    async fn repeat(
        &self,
        request: Request<EchoRequest>,
    ) -> Result<Response<Self::RepeatStream>, Status> {
        let EchoRequest { message, count } = request.into_inner();
        let replies =
            stream::repeat(EchoReply { message, pid: std::process::id() }).then(|reply| async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(reply)
            });
        Ok(Response::new(Box::pin(replies.take(if count == 0 { 10 } else { count as usize }))))
    }

    async fn chat(
        &self,
        request: Request<Streaming<EchoRequest>>,
    ) -> Result<Response<Self::ChatStream>, Status> {
        let answer =
            |request: EchoRequest| EchoReply { message: request.message, pid: std::process::id() };
        Ok(Response::new(Box::pin(request.into_inner().map_ok(answer))))
    }
}
