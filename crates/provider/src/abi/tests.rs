//! Has the C compiler check every size, offset and value against libfabric's own headers.

use std::io::Write;
use std::process::{Command, Stdio};

use super::{
    FabricAddress, Flags, Order, RegistrationMode, TO_THE_END, constants, extension, structures,
    tables,
};

/// An expression in C, and the value that it must have.
pub(super) type Fact = (String, u64);

const HEADERS: [&str; 4] = ["fi_collective", "fi_tagged", "providers/fi_log", "providers/fi_prov"];

pub(super) fn size_fact<T>(structure: &str) -> Vec<Fact> {
    vec![(format!("sizeof(struct {structure})"), size_of::<T>() as u64)]
}

pub(super) fn field_facts<T>(structure: &str, field: &str, offset: usize) -> Vec<Fact> {
    let field = field.trim_start_matches("r#");
    vec![
        (format!("offsetof(struct {structure}, {field})"), offset as u64),
        (format!("sizeof(((struct {structure} *)0)->{field})"), size_of::<T>() as u64),
    ]
}

fn bits<F: bitflags::Flags<Bits: Into<u64>>>(prefix: &str) -> Vec<Fact> {
    F::FLAGS.iter().map(|it| (format!("{prefix}{}", it.name()), it.value().bits().into())).collect()
}

#[test]
#[ignore = "needs the headers of libfabric 1.17; `just test-ofi` runs it"]
fn the_interface_is_the_one_in_libfabrics_headers() {
    let facts = [
        structures::layouts(),
        tables::layouts(),
        constants::values(),
        extension::layouts(),
        extension::values(),
        vec![("FI_HUYGENS_TO_THE_END".into(), TO_THE_END)],
        bits::<Flags>("FI_"),
        bits::<Order>("FI_ORDER_"),
        bits::<RegistrationMode>("FI_MR_"),
        ["FI_ADDR_UNSPEC", "FI_ADDR_NOTAVAIL"].map(|it| (it.into(), FabricAddress::NONE.0)).into(),
    ];
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut source = compiler.stdin.take().unwrap();
    for header in HEADERS {
        writeln!(source, "#include <rdma/{header}.h>").unwrap();
    }
    source.write_all(include_bytes!("../../include/fi_ext_huygens.h")).unwrap();
    for (expression, value) in facts.concat() {
        writeln!(source, "_Static_assert({expression} == {value}ULL, \"{expression}: {value}\");")
            .unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success(), "the compiler has listed the differences");
}
