//! Compiles the echo service with protox, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "tower")]
    {
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.open_file("echo.proto")?;
        std::fs::write(
            std::env::var("OUT_DIR")? + "/echo.bin",
            compiler.encode_file_descriptor_set(),
        )?;
        tonic_prost_build::configure()
            .build_client(cfg!(feature = "grpc-client"))
            .compile_fds(compiler.file_descriptor_set())?;
    }
    Ok(())
}
