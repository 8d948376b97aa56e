#pragma once

#define TENURE_VERSION "0.1.0"
