// The source file that vtheap::liber adds to a mod.
#include "liber.hpp"
