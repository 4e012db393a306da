// A made-up game with a slow leak, and no call to the profiler. Usage: game SECONDS
#include <chrono>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <vtheap/global_new.hpp>

using bytes = std::vector<char>;

struct enemy {
    bytes mesh, skin;
    std::shared_ptr<struct brain> mind;
};

// The bug: each of the two keeps the other alive.
struct brain {
    std::shared_ptr<enemy> body;
    bytes route;
};

static bytes load_texture(size_t side) { return bytes(side * side * 4); }
static bytes load_mesh(size_t vertices) { return bytes(vertices * 32); }
static bytes load_sound(size_t seconds) { return bytes(seconds * 88'200); }
static bytes plan_route() { return bytes(24'000); }

static std::vector<bytes> load_level() {
    std::vector<bytes> assets;
    for (int count = 0; count < 40; ++count) {
        assets.push_back(load_texture(512));
        assets.push_back(load_mesh(15'000));
        assets.push_back(load_sound(3));
    }
    return assets;
}

static std::shared_ptr<enemy> spawn_enemy() {
    auto body = std::make_shared<enemy>(enemy{load_mesh(500), load_texture(64), nullptr});
    body->mind = std::make_shared<brain>(brain{body, plan_route()});
    return body;
}

static size_t draw_frame() {
    std::vector<std::string> commands(2000, std::string(200, 'x'));
    return commands.size();
}

int main(int argc, char **argv) {
    std::vector<bytes> level = load_level();
    std::vector<std::shared_ptr<enemy>> enemies(20);
    for (int frame = 0; frame < 60 * (argc > 1 ? std::atoi(argv[1]) : 1); ++frame) {
        enemies[frame % enemies.size()] = spawn_enemy();
        draw_frame();
        std::this_thread::sleep_for(std::chrono::milliseconds(16));
    }
}
