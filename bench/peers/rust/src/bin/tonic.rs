//! tonic's own server on one thread, with the unary call of `axum_demo`.

use proto::echo_server::{Echo, EchoServer};
use proto::{EchoReply, EchoRequest};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

mod proto {
    tonic::include_proto!("echo");
}

struct Echoer;

#[tonic::async_trait]
impl Echo for Echoer {
    async fn say(&self, request: Request<EchoRequest>) -> Result<Response<EchoReply>, Status> {
        Ok(Response::new(EchoReply {
            message: request.into_inner().message,
            pid: std::process::id(),
        }))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), tonic::transport::Error> {
    Server::builder().add_service(EchoServer::new(Echoer)).serve(peers::address()).await
}
