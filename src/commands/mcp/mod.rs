//! `surety mcp`: a bridge for clients that can only start a program.

mod signed_in;

use std::path::PathBuf;
use std::time::Duration;

use self::signed_in::SignedIn;
use futures_util::stream::{FuturesUnordered, StreamExt};
use rmcp::ErrorData;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{StreamableHttpClientTransport, Transport, stdio};
use surety_base::causes;
use surety_base::settings::file::read_text;
use surety_cli::failure::{Exit, Failure, Result};
use surety_net::outbound;
use surety_protocol::canonical::check_digits;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Stdout};

use crate::connection::Connection;
use crate::gateway_address::GatewayAddress;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How long it waits for each answer once its input has ended. A cancelled request gets none.
const LAST_ANSWERS: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway's MCP address [default: that of a running `surety dev`]
    #[arg(long, env = "SURETY_GATEWAY", value_name = "URL")]
    gateway: Option<String>,
    /// Certificates that replace the system's roots for the gateway
    #[arg(long, value_name = "FILE")]
    gateway_ca: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn execute(Args { gateway, gateway_ca, connection }: Args) -> Result<Exit> {
    let gateway = gateway.map_or_else(|| connection.dev_gateway(), |url| Ok(Some(url)))?;
    let gateway = gateway
        .ok_or_else(|| Failure::usage("no gateway is known: name its address with `--gateway`"))?;
    let address = GatewayAddress::parse(&gateway, "--gateway")?;
    let url = address.url();
    let fix = match connection.given_token() {
        Some(_) => "check your roles, and the token in `--token` or SURETY_TOKEN".to_owned(),
        None => format!(
            "check your roles, or run `{}` and restart `surety mcp`",
            address.login_command()
        ),
    };
    let client =
        outbound::client(url, gateway_ca.as_deref().map(read_text).transpose()?.as_deref())?;
    let client = SignedIn { client, token: connection.gateway_token(&address).await? };
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .max_sse_event_size(MAX_MESSAGE_BYTES)
        .max_json_response_size(MAX_MESSAGE_BYTES)
        .reinit_on_expired_session(false);

    let mut far = StreamableHttpClientTransport::with_client(client, config);
    let (input, mut output) = stdio();
    // Not tasks, which may start in any order: nothing may overtake the handshake.
    let (mut lines, mut sending) = (BufReader::new(input).lines(), FuturesUnordered::new());
    let (mut unanswered, mut has_ended) = (0_usize, false);
    while !has_ended || unanswered > 0 {
        let answer = tokio::select! {
            line = lines.next_line(), if !has_ended => {
                let Some(line) = line.map_err(Failure::usage)? else {
                    has_ended = true;
                    continue;
                };
                let asked = match serde_json::from_str::<ClientJsonRpcMessage>(&line) {
                    Ok(asked) => asked,
                    Err(_) if line.trim().is_empty() => continue,
                    Err(why) => {
                        write(&mut output, &ServerJsonRpcMessage::error(ErrorData::parse_error(why.to_string(), None), None)).await?;
                        continue;
                    }
                };
                let id = asked.clone().into_request().map(|(_, id)| id);
                unanswered += usize::from(id.is_some());
                // Parsing has rounded such a number, so the gateway could no longer refuse it.
                let sent = check_digits(&line).map(|()| far.send(asked)).map_err(|why| ErrorData::invalid_params(why.to_string(), None));
                let fix = &fix;
                sending.push(async move {
                    let failed = |error| {
                        let why = match error {
                            StreamableHttpError::AuthRequired(_) => format!("it refuses your token, so {fix}"),
                            error => causes(&error),
                        };
                        ErrorData::internal_error(format!("the gateway did not take it: {why}"), None)
                    };
                    (async { sent?.await.map_err(failed) }.await.err(), id)
                });
                continue;
            }
            Some(sent) = sending.next() => match sent {
                // Otherwise the client would wait for ever.
                (Some(error), id @ Some(_)) => ServerJsonRpcMessage::error(error, id),
                _ => continue,
            },
            answer = far.receive() => answer.ok_or_else(|| Failure::unavailable(format!("{gateway} cannot be reached, or refuses your token: {fix}")))?,
            () = tokio::time::sleep(LAST_ANSWERS), if has_ended => break,
        };
        let is_reply =
            matches!(answer, ServerJsonRpcMessage::Response(_) | ServerJsonRpcMessage::Error(_));
        unanswered = unanswered.saturating_sub(usize::from(is_reply));
        write(&mut output, &answer).await?;
    }
    Ok(Exit::Done)
}

async fn write(output: &mut Stdout, message: &ServerJsonRpcMessage) -> Result<()> {
    let line = serde_json::to_string(message).map_err(Failure::unavailable)? + "\n";
    output.write_all(line.as_bytes()).await.map_err(Failure::unavailable)?;
    output.flush().await.map_err(Failure::unavailable)
}
