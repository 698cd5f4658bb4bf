//! One request, and how the backend answers it, both down to the byte.

#[derive(Clone, Debug)]
pub struct Case {
    /// What was changed from a plain GET with a plain answer.
    pub twists: Vec<String>,
    pub method: String,
    pub target: String,
    pub version: &'static str,
    pub request: Message,
    /// The heads of the answers that come before the real one.
    pub interim: String,
    pub status_line: String,
    pub answer: Message,
    pub ending: Ending,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// Whole lines, without their ends.
    pub headers: Vec<String>,
    pub body_length: usize,
    pub framing: Framing,
    pub has_trailer: bool,
    pub has_bare_line_feeds: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    /// An answer then lasts until its connection closes, and a request has no body.
    #[default]
    Unstated,
    Length,
    Chunks,
    LengthAndChunks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    KeepsOpen,
    Closes,
    ClosesUnanswered,
    ClosesInHead,
    ClosesInBody,
    ResetsInBody,
    /// After its head, it sends back what it is sent.
    Switches,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            twists: Vec::new(),
            method: "GET".into(),
            target: "/".into(),
            version: "HTTP/1.1",
            request: Message::default(),
            interim: String::new(),
            status_line: "HTTP/1.1 200 OK".into(),
            answer: Message {
                body_length: 5,
                framing: Framing::Length,
                ..Message::default()
            },
            ending: Ending::KeepsOpen,
        }
    }
}

impl Case {
    /// The backend finds the case by its number.
    pub fn request_bytes(&self, host: &str, number: usize) -> Vec<u8> {
        let Self {
            method,
            target,
            version,
            ..
        } = self;
        let start = format!("{method} {target} {version}\r\nHost: {host}\r\nX-Case: {number}\r\n");
        [self.request.head(&start), self.request.body()].concat()
    }

    pub fn answer_bytes(&self) -> Vec<u8> {
        let start = format!("{}{}\r\nX-App: yes\r\n", self.interim, self.status_line);
        let head = self.answer.head(&start);
        let mut body = self.answer.body();
        if !self.answer_has_body() {
            body.clear();
        }
        match self.ending {
            Ending::ClosesUnanswered => Vec::new(),
            Ending::ClosesInHead => head[..head.len() - 3].into(),
            Ending::ClosesInBody | Ending::ResetsInBody => {
                [&head, &body[..body.len() / 2]].concat()
            }
            Ending::KeepsOpen | Ending::Closes | Ending::Switches => [head, body].concat(),
        }
    }

    pub fn answer_has_body(&self) -> bool {
        let has_status = |status| self.status_line.contains(status);
        self.method != "HEAD" && ![" 101", " 204", " 304"].into_iter().any(has_status)
    }
}

impl Message {
    fn head(&self, start: &str) -> Vec<u8> {
        let mut lines = self.headers.clone();
        if matches!(self.framing, Framing::Length | Framing::LengthAndChunks) {
            lines.push(format!("Content-Length: {}", self.body_length));
        }
        if self.is_chunked() {
            lines.push("Transfer-Encoding: chunked".into());
        }
        if self.has_trailer {
            lines.push("Trailer: X-Checksum".into());
        }
        lines.push("\r\n".into());
        let head = format!("{start}{}", lines.join("\r\n"));
        if self.has_bare_line_feeds {
            return head.replace('\r', "").into();
        }
        head.into()
    }

    fn is_chunked(&self) -> bool {
        matches!(self.framing, Framing::Chunks | Framing::LengthAndChunks)
    }

    pub fn content(&self) -> Vec<u8> {
        let bytes = (0..251).cycle();
        bytes.take(self.body_length).collect()
    }

    fn body(&self) -> Vec<u8> {
        let content = self.content();
        if !self.is_chunked() {
            return content;
        }
        let mut body = Vec::new();
        for chunk in content.chunks(40_000) {
            body.extend(format!("{:X}\r\n", chunk.len()).bytes());
            body.extend(chunk);
            body.extend(b"\r\n");
        }
        body.extend(b"0\r\n");
        if self.has_trailer {
            body.extend(b"X-Checksum: 7\r\n");
        }
        body.extend(b"\r\n");
        body
    }
}
