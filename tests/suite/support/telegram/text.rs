//! The checks that Telegram makes on a message's text, in its order and with its wording.

const MAX_RAW_BYTES: usize = 32_768;
const MAX_CODE_POINTS: usize = 4096;
const TAGS: &str = "b strong i em u ins s strike del code pre a blockquote span tg-spoiler tg-emoji tg-time";

/// What a reader would see of `raw`, or the description of a 400 without its `Bad Request: `.
pub fn visible(raw: &str, parse_mode: Option<&str>) -> Result<String, String> {
    if raw.is_empty() {
        return Err("message text is empty".into());
    }
    if raw.len() > MAX_RAW_BYTES {
        return Err("text is too long".into());
    }
    let parsed = match parse_mode {
        None | Some("") => raw.to_owned(),
        Some(mode) if mode.eq_ignore_ascii_case("html") => {
            parse_html(raw).map_err(|cause| format!("can't parse entities: {cause}"))?
        }
        // Telegram knows Markdown too; etld has no business sending it.
        Some(_) => return Err("unsupported parse_mode".into()),
    };
    let cleaned: String = parsed.chars().filter_map(clean).collect();
    let text = cleaned.trim_matches([' ', '\n']);
    match text.chars().count() {
        0 => Err("text must be non-empty".into()),
        1..=MAX_CODE_POINTS => Ok(text.into()),
        _ => Err("message is too long".into()),
    }
}

fn clean(character: char) -> Option<char> {
    match character {
        '\r' | '\u{2028}'..='\u{202e}' => None,
        '\n' => Some('\n'),
        '\0'..='\x1f' => Some(' '),
        other => Some(other),
    }
}

fn parse_html(raw: &str) -> Result<String, String> {
    let mut text = String::new();
    let mut open = Vec::new();
    let mut offset = 0;
    while let Some(character) = raw[offset..].chars().next() {
        let rest = &raw[offset..];
        offset += if rest.starts_with("</") {
            end_tag(rest, offset, &mut open)?
        } else if character == '<' {
            start_tag(rest, offset, &mut open)?
        } else {
            let (character, length) = escape(rest).unwrap_or((character, character.len_utf8()));
            text.push(character);
            length
        };
    }
    match open.pop() {
        Some(name) => Err(format!("Can't find end tag corresponding to start tag \"{name}\"")),
        None => Ok(text),
    }
}

/// Returns the length of the tag that starts `rest`.
fn start_tag(rest: &str, offset: usize, open: &mut Vec<String>) -> Result<usize, String> {
    let unclosed = || format!("Unclosed start tag at byte offset {offset}");
    let name_end = rest.find([' ', '\t', '\r', '\n', '>']);
    let name = rest[1..name_end.ok_or_else(unclosed)?].to_lowercase();
    if !TAGS.split(' ').any(|tag| tag == name) {
        return Err(format!("Unsupported start tag \"{name}\" at byte offset {offset}"));
    }
    let mut quoted = false;
    let end = rest.find(|character| {
        quoted ^= character == '"';
        character == '>' && !quoted
    });
    let end = end.ok_or_else(unclosed)?;
    if name == "span" && !rest[..end].contains("class=\"tg-spoiler\"") {
        return Err(format!("Tag \"span\" must have class \"tg-spoiler\" at byte offset {offset}"));
    }
    open.push(name);
    Ok(end + 1)
}

/// Returns the length of the tag that starts `rest`.
fn end_tag(rest: &str, offset: usize, open: &mut Vec<String>) -> Result<usize, String> {
    let Some(expected) = open.pop() else {
        return Err(format!("Unexpected end tag at byte offset {offset}"));
    };
    let Some(end) = rest.find('>') else {
        return Err(format!("Unclosed end tag at byte offset {offset}"));
    };
    let found = rest[2..end].trim_end().to_lowercase();
    if !found.is_empty() && found != expected {
        return Err(format!(
            "Unmatched end tag at byte offset {offset}, expected \"</{expected}>\", found \"</{found}>\""
        ));
    }
    Ok(end + 1)
}

/// The character and the length of the escape that starts `rest`, if one does.
fn escape(rest: &str) -> Option<(char, usize)> {
    fn leading(text: &str, belongs: impl Fn(char) -> bool) -> &str {
        &text[..text.find(|c| !belongs(c)).unwrap_or(text.len())]
    }
    let numeric = |prefix: &str, radix| {
        let digits = leading(rest.strip_prefix(prefix)?, |c| c.is_digit(radix));
        let character = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
        Some((character, prefix.len() + digits.len()))
    };
    let name = leading(rest.strip_prefix('&')?, |c| c.is_ascii_alphabetic());
    let (character, length) = match name {
        "lt" => ('<', 3),
        "gt" => ('>', 3),
        "amp" => ('&', 4),
        "quot" => ('"', 5),
        _ => numeric("&#x", 16).or_else(|| numeric("&#", 10))?,
    };
    let semicolon = usize::from(rest[length..].starts_with(';'));
    Some((character, length + semicolon))
}

#[test]
fn the_fake_reads_markup_as_telegram_does() {
    let raw = "<B>a</b> &lt;&amp&#39;&#x27;&nbsp; > &\t<pre><code class=\"x\">c</></pre>\r\n";
    assert_eq!(visible(raw, Some("html")).unwrap(), "a <&''&nbsp; > & c");
    assert!(visible(&"😀".repeat(4096), None).is_ok());
    assert!(visible(&"&amp;".repeat(4096), Some("HTML")).is_ok());
}

#[test]
fn the_fake_refuses_what_telegram_refuses() {
    for (raw, cause) in [
        ("", "message text is empty"),
        (&"<b></b>".repeat(5000), "text is too long"),
        (&"😀".repeat(4097), "message is too long"),
        ("<b> </b>", "text must be non-empty"),
        ("a < b", "Unsupported start tag \"\" at byte offset 2"),
        ("<pre>in <module></pre>", "start tag \"module\""),
        ("a<b", "Unclosed start tag at byte offset 1"),
        ("<b>a</b", "Unclosed end tag at byte offset 4"),
        ("a</b>", "Unexpected end tag at byte offset 1"),
        ("<b><i>a</b></i>", "expected \"</i>\", found \"</b>\""),
        ("<pre>a", "corresponding to start tag \"pre\""),
        ("<span>a</span>", "must have class"),
    ] {
        crate::support::assert_contains(&visible(raw, Some("HTML")).unwrap_err(), cause);
    }
}
