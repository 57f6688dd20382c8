//! Text files as editors write them.

/// UTF-8, unless a byte order mark says UTF-16. What is not valid is replaced. `encoding_rs` does the same, but
/// takes seconds to compile.
pub fn decode_text(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

#[test]
fn each_byte_order_mark_is_read_and_left_out() {
    for bytes in [&b"a\xc3\xa9"[..], b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"] {
        assert_eq!(decode_text(bytes), "a\u{e9}");
    }
    assert_eq!(decode_text(b"a\xff"), "a\u{fffd}");
}
