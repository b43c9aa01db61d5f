//! An agent's HTTP request as a call, and a call's result as an HTTP response.

use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::{StreamExt, stream};
use surety_base::Refusal;
use surety_protocol::agent::fetch::{self, Fetch};
use surety_protocol::runtime::head::{Headers, ReplyHead};
use surety_protocol::runtime::http::body::File;
use surety_protocol::runtime::http::header::is_reserved_header;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::executor::Piece;

pub(crate) fn fetch_of(method: &Method, url: String, given: &HeaderMap, body: File) -> Fetch {
    let mut headers = Headers::new();
    for (name, value) in given {
        if let Ok(value) = value.to_str()
            && !is_reserved_header(name.as_str())
        {
            let entry = headers.entry(name.to_string());
            entry.and_modify(|list| *list = format!("{list},{value}")).or_insert(value.to_owned());
        }
    }
    Fetch { method: method.to_string(), url, body: body.content, encoding: body.encoding, headers }
}

pub(crate) fn refused(why: Refusal) -> Response {
    respond(Err(why), ReplyHead::default())
}

fn respond(result: Result<String, Refusal>, head: ReplyHead) -> Response {
    let head = head.or_for(result.as_ref().err());
    let fetch::Response { status, headers, body } = fetch::Response::of(result, head);
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    (status, AppendHeaders(headers), Body::from(body)).into_response()
}

/// Passes `pieces` on as they come. If there are none, it answers with the whole result.
pub(crate) async fn respond_in_pieces(
    mut pieces: UnboundedReceiver<Piece>,
    ended: impl Future<Output = (Result<String, Refusal>, ReplyHead)> + Send + 'static,
) -> Response {
    let mut ended = Box::pin(ended);
    // Until the first bytes come, a failure can still have its own status.
    let mut passed_on = Headers::new();
    let first = loop {
        tokio::select! {
            biased;
            Some(piece) = pieces.recv() => match piece {
                Piece::Headers(headers) => passed_on = headers,
                Piece::Bytes(first) if first.is_empty() => {}
                Piece::Bytes(first) => break first,
            },
            (result, head) = &mut ended => return respond(result, head),
        }
    };
    // It ends only once its outcome is recorded. After a failure's event the connection breaks, so that no client takes a part for the whole.
    let end = stream::once(ended).flat_map(|(ended, _)| {
        let failure = ended.err().map(|why| {
            let event = format!("\n\nevent: error\ndata: {}\n\n", fetch::error_body(&why));
            [Ok(event.into_bytes()), Err(why)]
        });
        // Yielding lets the event be sent first.
        stream::iter(failure.into_iter().flatten()).then(async |part| {
            tokio::task::yield_now().await;
            part
        })
    });
    let rest =
        stream::poll_fn(move |context| pieces.poll_recv(context)).filter_map(async |piece| {
            match piece {
                Piece::Bytes(bytes) => Some(bytes),
                Piece::Headers(_) => None,
            }
        });
    // Some servers ignore `stream`.
    let content_type =
        if first.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let body = stream::iter([first]).chain(rest).map(Ok).chain(end);
    let own = [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")];
    (AppendHeaders(passed_on), own, Body::from_stream(body)).into_response()
}
