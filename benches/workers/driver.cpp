#include "driver.hpp"

int main(int, char** argv) { return serve<Driver>(argv[1], atoi(argv[2])); }
