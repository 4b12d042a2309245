//! Writes ONNX files byte by byte, sharing nothing with the code that reads them.

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn bytes(self, field: u64, contents: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(contents.as_ref().len() as u64);
        message.0.extend(contents.as_ref());
        message
    }

    pub fn each(self, field: u64, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, |message, item| message.bytes(field, item))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

/// A node from `"y = Add a b"` or `"y = domain:Op a"`. Attributes are its field 5.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let op = words.next().unwrap();
    let (domain, op) = op.split_once(':').unwrap_or(("", op));
    Message::default().each(1, words).each(2, outputs.split(' ')).bytes(4, op).bytes(7, domain)
}

pub fn int_attribute(name: &str, value: i64) -> Message {
    Message::default().bytes(1, name).int(3, value).int(20, 2)
}

/// A tensor with no elements yet. Raw ones are its field 9.
pub fn tensor(name: &str, dtype: i64, shape: &[i64]) -> Message {
    shape.iter().fold(Message::default(), |message, &size| message.int(1, size)).int(2, dtype).bytes(8, name)
}

pub fn ints(name: &str, values: &[i64]) -> Message {
    values.iter().fold(tensor(name, INT64, &[values.len() as i64]), |message, &value| message.int(7, value))
}

/// An input with sizes such as `"N 3"`.
pub fn input(name: &str, dtype: i64, shape: &str) -> Message {
    let size =
        |word: &str| word.parse().map_or(Message::default().bytes(2, word), |size| Message::default().int(1, size));
    let shape = Message::default().each(1, shape.split_whitespace().map(size));
    Message::default()
        .bytes(1, name)
        .bytes(2, Message::default().bytes(1, Message::default().int(1, dtype).bytes(2, shape)))
}

/// A model of opset 21 whose output is `y`. Functions are its field 25.
pub fn model(inputs: &[Message], initializers: &[Message], nodes: &[Message]) -> Message {
    let output = Message::default().bytes(1, "y");
    let graph = Message::default().each(1, nodes).each(5, initializers).each(11, inputs).bytes(12, output);
    Message::default().int(1, 10).bytes(7, graph).bytes(8, Message::default().int(2, 21))
}

/// The function `local:name` from `a` to `b`.
pub fn function(name: &str, nodes: &[Message]) -> Message {
    Message::default().bytes(1, name).bytes(4, "a").bytes(5, "b").each(7, nodes).bytes(10, "local")
}
