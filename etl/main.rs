fn main() -> std::process::ExitCode {
    etld::main(etld::Registry::default())
}
