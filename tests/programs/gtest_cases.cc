// A GoogleTest program whose cases are the lines of the file that CASES names, or of cases.txt:
//
//     Suite.Case STEP[:ARGUMENT]...
//
// It is linked to HIP, or with nvcc to CUDA. SILENT removes gtest's own printer.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#ifdef __NVCC__
#define gpu_allocate cudaMalloc
#define gpu_free cudaFree
#else
extern "C" int hipMalloc(void **block, size_t bytes);
extern "C" int hipFree(void *block);
extern "C" int hipModuleLaunchKernel(const char *kernel); // as the stand-in has it
extern "C" int hipStreamSynchronize(void *stream);
#define gpu_allocate hipMalloc
#define gpu_free hipFree
#endif

static bool exists(const std::string &path)
{
    return access(path.c_str(), F_OK) == 0;
}

class Case : public testing::Test
{
  public:
    explicit Case(std::string steps) : steps_(std::move(steps))
    {
    }

    void TestBody() override
    {
        std::istringstream words(steps_);

        for (std::string word; words >> word && !HasFatalFailure() && !IsSkipped();)
            take(word.substr(0, word.find(':')), word.substr(word.find(':') + 1));
    }

    void TearDown() override
    {
        for (void *block : blocks_)
            gpu_free(block);
    }

  private:
    bool allocate(const std::string &mib)
    {
        void *block = nullptr;

        if (gpu_allocate(&block, std::stoul(mib) << 20) != 0)
            return false;
        blocks_.push_back(block);
        return true;
    }

    void take(const std::string &step, const std::string &argument)
    {
        if (step == "take") {
            ASSERT_TRUE(allocate(argument)) << "hipErrorOutOfMemory";
        } else if (step == "take-or-skip") {
            if (!allocate(argument))
                GTEST_SKIP();
        } else if (step == "take-or-hang") {
            if (!allocate(argument))
                pause();
#ifndef __NVCC__
        } else if (step == "launch") {
            hipModuleLaunchKernel(argument.c_str());
            ASSERT_EQ(hipStreamSynchronize(nullptr), 0)
                << "an illegal memory access was encountered";
#endif
        } else if (step == "sleep") {
            usleep(std::stoi(argument) * 1000);
        } else if (step == "note") {
            std::ofstream("notes", std::ios::app) << argument << ' ' << getpid() << std::endl;
        } else if (step == "create") {
            std::ofstream(argument).put('\n');
        } else if (step == "remove") {
            unlink(argument.c_str());
        } else if (step == "until") {
            while (!exists(argument))
                usleep(10000);
        } else if (step == "fail-if") {
            ASSERT_FALSE(exists(argument));
        } else if (step == "print") {
            printf("%s", argument.c_str());
            fflush(stdout);
        } else if (step == "property") {
            RecordProperty("own", argument);
        } else if (step == "dies") {
            EXPECT_DEATH(abort(), "");
        } else if (step == "exit") {
            exit(std::stoi(argument));
        } else if (step == "at-exit") {
            atexit([] { _exit(23); });
        } else if (step == "crash") {
            abort();
        } else if (step == "skip") {
            GTEST_SKIP();
        } else {
            FAIL() << argument;
        }
    }

    std::string steps_;
    std::vector<void *> blocks_;
};

// Allocates the MiB that SET_UP gives, before any case.
class SetUpStep : public testing::Environment
{
    void SetUp() override
    {
        void *block = nullptr;

        ASSERT_EQ(gpu_allocate(&block, std::stoul(getenv("SET_UP")) << 20), 0)
            << "hipErrorOutOfMemory";
    }
};

int main(int argc, char **argv)
{
    std::ifstream file(getenv("CASES") ? getenv("CASES") : "cases.txt");

    testing::InitGoogleTest(&argc, argv);
    for (std::string suite, name, steps; std::getline(file, suite, '.') && file >> name;) {
        std::getline(file, steps);
        testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                              [steps]() -> Case * { return new Case(steps); });
    }

    auto &listeners = testing::UnitTest::GetInstance()->listeners();

    if (getenv("SILENT"))
        delete listeners.Release(listeners.default_result_printer());
    if (getenv("OWN_FILTER"))
        testing::GTEST_FLAG(filter) = getenv("OWN_FILTER");
    if (getenv("SET_UP"))
        testing::AddGlobalTestEnvironment(new SetUpStep);
    if (getenv("DIES_AT_START") && !testing::GTEST_FLAG(list_tests))
        abort();
    return RUN_ALL_TESTS();
}
