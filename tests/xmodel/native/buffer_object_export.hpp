// VART's headers include this one, which Debian does not ship.
#define VART_BUFFER_OBJECT_DLLSPEC
