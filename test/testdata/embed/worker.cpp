// Rank 2 throws, and the others wait to be stopped.
#include <cstdlib>
#include <stdexcept>
#include <unistd.h>

int main()
{
	if (std::atoi(std::getenv("GOLAUNCH_RANK")) == 2)
		throw std::runtime_error("engine plan is for another device");
	pause();
}
