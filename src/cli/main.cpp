#include "cli/program.h"

int main(int argc, char** argv) { return temper_private_main(argc, argv); }
