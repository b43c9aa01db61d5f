;; The frame of every test agent. `guest.rs` fills in its data and body.
(component $agent
  (import "surety:agent/host@1.0.0" (instance $host
    (type $record (record (field "code" string) (field "message" string)))
    (export "failure" (type $failure (eq $record)))
    (export "call" (func (param "capability" string) (param "arguments" string)
      (result (result string (error $failure)))))
    (export "prompt" (func (result (option string))))
    (export "file" (func (param "path" string) (result (option (list u8)))))))
  (import "wasi:random/random@0.2.0" (instance $random
    (export "get-random-u64" (func (result u64)))))
  (import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
    (export "now" (func (result u64)))))
  (import "wasi:cli/environment@0.2.0" (instance $environment
    (export "get-environment" (func (result (list (tuple string string)))))))
  (import "wasi:filesystem/types@0.2.0" (instance $files
    (export "descriptor" (type (sub resource)))))
  (alias export $files "descriptor" (type $descriptor))
  (import "wasi:filesystem/preopens@0.2.0" (instance $preopens
    (export "descriptor" (type $folder (eq $descriptor)))
    (export "get-directories" (func (result (list (tuple (own $folder) string)))))))
  (import "wasi:sockets/tcp@0.2.0" (instance $tcp
    (export "tcp-socket" (type (sub resource)))))
  (alias export $tcp "tcp-socket" (type $tcp-socket))
  (import "wasi:sockets/tcp-create-socket@0.2.0" (instance $sockets
    (export "tcp-socket" (type $socket (eq $tcp-socket)))
    (type $families (enum "ipv4" "ipv6"))
    (export "ip-address-family" (type $family (eq $families)))
    (type $errors (enum "unknown" "access-denied" "not-supported" "invalid-argument" "out-of-memory"
      "timeout" "concurrency-conflict" "not-in-progress" "would-block" "invalid-state"
      "new-socket-limit" "address-not-bindable" "address-in-use" "remote-unreachable"
      "connection-refused" "connection-reset" "connection-aborted" "datagram-too-large"
      "name-unresolvable" "temporary-resolver-failure" "permanent-resolver-failure"))
    (export "error-code" (type $error (eq $errors)))
    (export "create-tcp-socket" (func (param "address-family" $family)
      (result (result (own $socket) (error $error)))))))

  (core module $heap
    (memory (export "memory") 8)
    (global $next (mut i32) (i32.const 0x40000))
    (func (export "realloc") (param i32 i32 i32) (param $size i32) (result i32)
      (global.get $next)
      (global.set $next (i32.and (i32.const -8)
        (i32.add (global.get $next) (i32.add (local.get $size) (i32.const 7)))))))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))

  (core func $call (canon lower (func $host "call") (memory $memory) (realloc $realloc)))
  (core func $prompt (canon lower (func $host "prompt") (memory $memory) (realloc $realloc)))
  (core func $file (canon lower (func $host "file") (memory $memory) (realloc $realloc)))
  (core func $random (canon lower (func $random "get-random-u64")))
  (core func $now (canon lower (func $clock "now")))
  (core func $variables
    (canon lower (func $environment "get-environment") (memory $memory) (realloc $realloc)))
  (core func $folders
    (canon lower (func $preopens "get-directories") (memory $memory) (realloc $realloc)))
  (core func $socket (canon lower (func $sockets "create-tcp-socket") (memory $memory)))

  (core module $main
    (import "heap" "memory" (memory 1))
    (import "host" "call" (func $call (param i32 i32 i32 i32 i32)))
    (import "host" "prompt" (func $prompt (param i32)))
    (import "host" "file" (func $file (param i32 i32 i32)))
    (import "host" "random" (func $random (result i64)))
    (import "host" "now" (func $now (result i64)))
    (import "host" "variables" (func $variables (param i32)))
    (import "host" "folders" (func $folders (param i32)))
    (import "host" "socket" (func $socket (param i32 i32)))
    (table 0 funcref)
    ;; DATA

    ;; Writes the low half of each byte of $value as a letter from `a` to `p`.
    (func $spell (param $address i32) (param $value i64)
      (i64.store (local.get $address) (i64.add (i64.const 0x6161616161616161)
        (i64.and (local.get $value) (i64.const 0x0f0f0f0f0f0f0f0f)))))

    (func $run (export "run") (param $input i32) (param $input_length i32) (result i32)
      ;; BODY
      (i32.const 0)))
  (core instance $main (instantiate $main
    (with "heap" (instance $heap))
    (with "host" (instance
      (export "call" (func $call))
      (export "prompt" (func $prompt))
      (export "file" (func $file))
      (export "random" (func $random))
      (export "now" (func $now))
      (export "variables" (func $variables))
      (export "folders" (func $folders))
      (export "socket" (func $socket))))))

  (func (export "run") (param "input" string) (result (result string (error string)))
    (canon lift (core func $main "run") (memory $memory) (realloc $realloc))))
