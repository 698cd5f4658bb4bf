//! Text from the bytes of a user's file, or of a Secret that was made from one.

use std::borrow::Cow;

/// It is UTF-8 unless a byte order mark says otherwise, as that of PowerShell's UTF-16 does.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text
}
