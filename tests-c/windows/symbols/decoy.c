/* Stands in for the old dbghelp.dll that a game ships, which lacks the functions that vtheap needs. */
__declspec(dllexport) unsigned long SymGetOptions(void) { return 0; }
