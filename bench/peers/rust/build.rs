//! Compiles the echo service of `axum_demo`, for the peer `tonic`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = "../../../examples/axum_demo/proto";
    println!("cargo::rerun-if-changed={folder}");
    let builder = tonic_prost_build::configure().build_client(false).generate_default_stubs(true);
    Ok(builder.compile_fds(protox::compile(["echo.proto"], [folder])?)?)
}
