//! axum with SeaORM. Run it in its folder, with `DATABASE_URL=postgres://… cargo run`.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use sea_orm::{ConnectOptions, ConnectionTrait, Database, DatabaseConnection};

fn main() -> tine::Exit {
    tine::Server::tower(|worker| async move {
        let mut options = ConnectOptions::new(std::env::var("DATABASE_URL")?);
        options.max_connections(5).sqlx_logging(false);
        let pool = Database::connect(options).await?;
        let closing = pool.clone();
        worker.on_stop("database", async move { Ok(closing.close().await?) });
        Ok(Router::new().route("/", get(ask)).with_state(pool))
    })
    .run()
}

async fn ask(State(pool): State<DatabaseConnection>) -> StatusCode {
    let outcome = pool.execute_unprepared("SELECT pg_sleep(0.002)").await;
    outcome.map_or(StatusCode::INTERNAL_SERVER_ERROR, |_| StatusCode::OK)
}
