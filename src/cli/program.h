#pragma once

// The whole of the program. The shared library exports it for the installed `temper` alone: it is no part of the API.
extern "C" __attribute__((visibility("default"))) int temper_private_main(int argc, char** argv);
