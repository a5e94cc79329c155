// Dies of an exception whose message has a line for each of many faults.
#include <stdexcept>
#include <string>

int main()
{
	std::string message = "the mesh is invalid";
	for (int cell = 0; cell < 100; cell++)
		message += "\ncell " + std::to_string(cell) + " is inverted";
	throw std::runtime_error(message);
}
