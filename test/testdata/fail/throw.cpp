// Dies of an uncaught exception.
#include <stdexcept>

int main()
{
	throw std::runtime_error("engine plan is for another device");
}
