#pragma once

#include "cli/flags.h"
#include "files/json.h"
#include "server/server.h"

namespace temper {

// Where the server listens, who may ask, and its limits.
void declare_server(Flags& flags, server::ServerOptions& options);
// llama-server's flags that only tune its speed, or turn on what is always on here.
void declare_needless(Flags& flags);
// Adds the keys that llama.cpp's server would take from the environment, if no flag gave any.
void read_key_variables(server::ServerOptions& options);

// What a chat request gets for the members that it leaves out.
void declare_chat_defaults(Flags& flags, Json& defaults);

}  // namespace temper
